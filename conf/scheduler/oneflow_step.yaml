_target_: step
_doc_: OneFlow StepLR
step_size: 30%
