"""Reading and writing: atomic files, locks, versioned records, archives and their migrations."""
