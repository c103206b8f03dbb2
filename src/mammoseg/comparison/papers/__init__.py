"""`reproduce`: the tables and figures of the two papers, with the published values beside ours."""
