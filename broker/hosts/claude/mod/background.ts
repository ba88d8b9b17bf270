// The background work that a run has started. The Stop hook lists it too, but on accounts that an
// organization manages, that hook never reaches a user's mod.

export class Background {
  /** Work has ended, and the notice of that is still in Claude Code's queue. */
  hasUnreadNotice = false;
  /** By id, whether each may well never end, as a server does not. */
  private tasks = new Map<string, boolean>();
  private ended = new Set<string>();

  get willEnd(): boolean {
    return [...this.tasks.values()].includes(false);
  }

  get isEmpty(): boolean {
    return !this.tasks.size;
  }

  toolReturned(tool: string, result: any): void {
    if (result?.backgroundTaskId) this.add(result.backgroundTaskId, true);
    else if (tool === "Monitor") this.add(result?.taskId, true);
    else if (tool === "Workflow") this.add(result?.taskId, false);
    else if (tool === "Agent" && result?.status === "async_launched") this.add(result.agentId, false);
    else if (tool === "TaskStop") this.tasks.delete(result?.task_id);
  }

  queued(text: string): void {
    const id = text.match(/^<task-notification>\s*<task-id>(.*?)<\/task-id>/)?.[1];
    if (!id) return;
    this.hasUnreadNotice = true;
    if (!text.includes("<status>")) return; // A monitor's event, and not its end.
    this.tasks.delete(id);
    this.ended.add(id);
  }

  private add(id: string | undefined, mayNeverEnd: boolean): void {
    if (id && !this.ended.has(id)) this.tasks.set(id, mayNeverEnd);
  }
}
