<script lang="ts" module>
  export const title = "The transformer";
  export const summary = "Embeddings, heads, an MLP and a residual stream, built into a GPT that trains.";
</script>
