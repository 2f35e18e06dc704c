_target_: spirals
_doc_: 'Three interleaved spirals: 2 features, 3 classes'
