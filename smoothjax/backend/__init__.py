"""All that knows about hardware: compiling, running in parallel, and how work is cut up."""
