"""The parts of the paper's study: its learners, oversampling and deep nets."""
