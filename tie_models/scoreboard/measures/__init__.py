"""The rules of scoring: the stored records, when an answer is right, the measures, and the paper's own figures."""
