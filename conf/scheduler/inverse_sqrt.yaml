_target_: inverse_sqrt
_doc_: The inverse square root of the step, after a ramp
warmup_steps: 5%
