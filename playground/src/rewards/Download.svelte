<script lang="ts">
  import { rewardCode } from "./code.ts";
  import { REWARD_FILE } from "./settings.ts";

  const { code }: { code: string } = $props();

  function offer(link: HTMLAnchorElement): () => void {
    const address = URL.createObjectURL(new Blob([code], { type: "text/javascript" }));
    link.href = address;
    return () => URL.revokeObjectURL(address);
  }
</script>

<!-- The runner would run it, so it is not handed out unread. -->
{#if rewardCode.mayRun(code)}
  <p><a href={REWARD_FILE} download={REWARD_FILE} {@attach offer}>Download {REWARD_FILE}</a></p>
{:else}
  <p class="hint">Its reward's code came with the run. To download that, open the run, read the code, and allow it.</p>
{/if}
