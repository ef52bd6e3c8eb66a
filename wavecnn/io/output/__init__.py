"""Writing outputs atomically, and recording which are complete."""
