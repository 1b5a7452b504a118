"""All that knows about hardware: devices and hosts, compiling, and how work is cut up."""
