_target_: wsd
_doc_: Warmup, stable, decay
warmup_steps: 5%
