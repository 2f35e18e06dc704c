"""An update of the weights: the stages around a rule, and the ways to run them fast."""
