"""What people read: the page, its figures, tables and cards."""
