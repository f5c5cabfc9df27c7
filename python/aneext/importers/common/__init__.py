"""What more than one format spells in the same way, as functions of a `FoldingBuilder`."""
