"""From votes to certificates: for a batch, with early stopping, and for a data set into a log."""
