"""Loss and gradients of the built-in MLP and GPT in C: the source, its build, and the calls into it."""
