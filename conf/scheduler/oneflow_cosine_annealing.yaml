_target_: cosine
_doc_: 'OneFlow CosineAnnealingLR: rises again after total_steps'
periodic: true
