_target_: cosine
_doc_: OneFlow CosineDecayLR
