"""Work on whole columns: plans that are tables of numbers, and the two appliers that carry them out."""
