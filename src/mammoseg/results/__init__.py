"""A results directory: each image's record, the record store, migrations, and readers' annotations."""
