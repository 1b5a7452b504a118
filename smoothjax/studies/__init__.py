"""Train, choose sigma, certify, report: the pipeline that experiments and the CLI share."""
