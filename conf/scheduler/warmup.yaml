_target_: constant
_doc_: A ramp, then constant
warmup_steps: 10%
