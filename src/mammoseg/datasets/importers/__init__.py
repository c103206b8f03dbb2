"""One importer per module. Each has `plan_import(source)`, which lists the cases for `base.run_import`."""
