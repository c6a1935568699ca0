"""One file for each rule. `run.faulty` marks the lines in which a fault and its twin differ."""
