// Keeps one address attached to its broker. One that dies is started again, and none freezes the host.

import { type Claude, LATE, within } from "./claude.ts";
import { Connection, type Handlers, Lost } from "./connection.ts";

const START_MS = 20_000;
const EVENT_MS = 3_000;
const MOST_STARTS_IN_10_S = 4;

export class Broker {
  connection?: Connection;
  private attaching?: Promise<void>;
  private starts: number[] = [];
  private isClosed = false;
  private isStalled = false;
  private lastFailure = "";

  constructor(
    private claude: Claude,
    private pipe: string[],
    private handlers: Handlers,
    private introduce: (connection: Connection) => Promise<void>,
  ) {}

  async open(): Promise<void> {
    if (this.connection) return;
    if ((await within(this.claude, START_MS, this.attach())) === LATE) this.fail("its broker is slow to start");
  }

  close(): void {
    this.isClosed = true;
    this.connection?.close();
  }

  /** A call that a person or the model is waiting for. It is never made twice. */
  async call(name: string, args: object = {}, signal?: AbortSignal): Promise<any> {
    await this.open();
    if (!this.connection) throw new Lost(`mailbus: ${this.lastFailure}`);
    return this.connection.call(name, args, signal);
  }

  /** A call that is harmless to repeat, so it follows the broker through a restart. */
  async persist(name: string, args: object = {}, signal?: AbortSignal): Promise<any> {
    while (true) {
      if (this.attaching) await this.open();
      const { connection } = this;
      if (!connection) throw new Lost(`mailbus: ${this.lastFailure}`);
      try {
        return await connection.call(name, args, signal);
      } catch (error) {
        if (!(error instanceof Lost)) throw error;
        await connection.closed;
      }
    }
  }

  /** Report an event. The host waits for the broker to act on it, but not for long. */
  async report(name: string, args: object = {}): Promise<any> {
    const reported = this.persist(name, args)
      .catch((error) => void (error instanceof Lost || this.fail(error.message)))
      .finally(() => (this.isStalled = false));
    const result = this.isStalled ? LATE : await within(this.claude, EVENT_MS, reported);
    if (result !== LATE) return result;
    this.isStalled = true;
  }

  private attach(): Promise<void> {
    return (this.attaching ??= this.connect()
      .catch((error) => this.fail(error.message))
      .finally(() => (this.attaching = undefined)));
  }

  private async connect(): Promise<void> {
    while (!this.isClosed) {
      this.starts = [...this.starts.filter((at) => at > Date.now() - 10_000), Date.now()];
      if (this.starts.length > MOST_STARTS_IN_10_S) throw new Error("its broker keeps ending");
      const connection = new Connection(await this.claude.open(this.pipe), this.handlers);
      await connection.hello;
      try {
        if (!this.isClosed) await this.introduce(connection);
      } catch (error) {
        connection.close();
        if (error instanceof Lost) continue;
        throw error;
      }
      if (this.isClosed) return connection.close();
      this.connection = connection;
      this.lastFailure = "";
      return void connection.closed.then(() => {
        this.connection = undefined;
        void this.attach();
      });
    }
  }

  private fail(reason: string): void {
    if (reason !== this.lastFailure && !this.isClosed) this.claude.notify((this.lastFailure = reason));
  }
}
