"""From results directories to a cohort: one row per patient, the participant flow, prevalence and a methods text."""
