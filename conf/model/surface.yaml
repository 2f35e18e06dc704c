_target_: surface
_doc_: A function of two numbers to minimise, with data=none
