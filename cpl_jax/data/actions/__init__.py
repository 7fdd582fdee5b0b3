"""Action tables: parsing, column selection and statistics."""
