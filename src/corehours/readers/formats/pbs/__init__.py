"""PBS Pro, OpenPBS and Torque. Each reader converts its input to the keys of the accounting log, in lower case."""
