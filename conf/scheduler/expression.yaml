_target_: expression
_doc_: A factor typed as text in step
expression: 1 / (1 + step / 200)
