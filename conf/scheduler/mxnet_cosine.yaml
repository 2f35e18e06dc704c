_target_: cosine
_doc_: MXNet CosineScheduler
warmup_start_lr: 0.0
_default_lr_: 0.01
