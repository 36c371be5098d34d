-- Bring the counts up to date, for a reader.
fold_tallies()
