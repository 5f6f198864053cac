"""Running a model: tracing its segments for the inputs at hand, and replaying their plans."""
