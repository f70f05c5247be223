<script lang="ts" module>
  export const title = "GRPO";
  export const summary = "Sample a group of answers, score them, and make the better ones likelier.";
</script>
