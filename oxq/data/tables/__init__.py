"""Tables as people and spreadsheets save them: one reader of cells, and the samples and labels in them."""
