_target_: cosine
_doc_: Half a cosine, down to the floor
