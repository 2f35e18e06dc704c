_target_: gpt
_doc_: The GPT with Llama's block, which is RMSNorm, rope and SwiGLU, and an untied head
norm: rms
positions: rope
mlp: swiglu
tie_embeddings: false
