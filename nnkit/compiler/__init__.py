"""From a model's nodes and the shapes of their inputs to a program: trace, passes, placement, memory plan."""
