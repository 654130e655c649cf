"""What the store holds of one reader's samples: a class for each kind of record."""
