"""What goes to the disk: atomic files, locks, versioned records, archives and their migrations."""
