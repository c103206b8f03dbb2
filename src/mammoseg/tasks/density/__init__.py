"""The breast density task: a BI-RADS category and a continuous score."""
