"""Results for people and their tools: tables, sentences, the HTML page, frames and TensorBoard."""
