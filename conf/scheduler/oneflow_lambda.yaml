_target_: expression
_doc_: OneFlow LambdaLR
expression: 0.998 ** step
