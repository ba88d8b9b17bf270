// The session's background work. The Stop hook lists it too, but on accounts that an organization
// manages, that hook never reaches a user's mod.

import type { Work } from "../../client/protocol.ts";

/** The fields by which Claude Code's tools name the work that they have started or stopped. */
interface Result {
  backgroundTaskId?: string;
  taskId?: string;
  task_id?: string;
  agentId?: string;
  status?: string;
}

export class Background {
  private tasks = new Map<string, Work>();
  private ended = new Set<string>();
  /** Subagents that were at work when the last turn ended, such as one that a message resumed. */
  private listed = new Set<string>();
  /** Work has ended, and the notice of that is still in Claude Code's queue. */
  private hasUnreadNotice = false;

  constructor(private onChange: (work: Work[]) => void) {}

  toolReturned(tool: string, label: string | undefined, returned: unknown): void {
    const result: Result = returned ?? {};
    if (result.backgroundTaskId) this.add(result.backgroundTaskId, "job", label);
    else if (tool === "Monitor") this.add(result.taskId, "job", label);
    else if (tool === "Workflow") this.add(result.taskId, "helper");
    else if (tool === "Agent" && result.status === "async_launched") this.add(result.agentId, "helper");
    else if (tool === "TaskStop" && result.task_id) this.tasks.delete(result.task_id);
  }

  queued(text: string): void {
    const id = text.match(/^<task-notification>\s*<task-id>(.*?)<\/task-id>/)?.[1];
    if (!id || !text.includes("<status>")) return; // With no status, it is only a monitor's event.
    this.hasUnreadNotice = true;
    this.tasks.delete(id);
    this.listed.delete(id);
    this.ended.add(id);
    this.changed();
  }

  noticesWereRead(): void {
    this.hasUnreadNotice = false;
    this.changed();
  }

  /** A stop or a failure may end helpers with no notice, so then only Claude Code's list counts. */
  turnEnded(workingSubagents: string[], isDone: boolean): void {
    this.listed = new Set(workingSubagents);
    for (const { id, kind } of this.tasks.values()) if (!isDone && kind === "helper") this.tasks.delete(id);
    this.changed();
  }

  private add(id: string | undefined, kind: Work["kind"], label?: string): void {
    if (id && !this.ended.has(id)) this.tasks.set(id, { id, kind, label });
  }

  private changed(): void {
    const work = [...this.tasks.values()];
    for (const id of this.listed) if (!this.tasks.has(id)) work.push({ id, kind: "helper" });
    if (this.hasUnreadNotice) work.push({ id: "notice", kind: "news" });
    this.onChange(work);
  }
}
