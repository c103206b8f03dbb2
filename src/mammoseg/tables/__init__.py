"""Reading users' tables: CSV and workbooks, columns, dates, numbers and identifiers."""
