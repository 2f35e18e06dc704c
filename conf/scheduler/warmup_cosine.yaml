_target_: cosine
_doc_: A ramp, then half a cosine
warmup_steps: 10%
