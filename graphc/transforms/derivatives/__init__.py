"""`Grad` and its relatives. All are built from the one sweep in `backward`."""
