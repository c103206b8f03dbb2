/**
 * Sends a reader's actions to the server one at a time, in order, and each at most once.
 *
 * An action carries the revision that was on screen, so the server refuses it if another tab has changed the study. It
 * also carries an id, so the server recognizes the retry of an action whose response was lost.
 */

/**
 * @typedef {object} QueuedAction
 * @property {string} id
 * @property {string} key The study's key.
 * @property {string} revision
 * @property {{kind: string}} action
 */

/** @typedef {{study: object, applied_revision: string}} SaveResponse */

/**
 * @typedef {object} QueueCallbacks
 * @property {(queued: QueuedAction) => Promise<SaveResponse>} send Rejects with an error that has the HTTP `status`.
 * @property {(study: object) => void} onSaved
 * @property {(key: string, error: Error, droppedCount: number) => Promise<void>} onRefused
 * @property {() => void} onStateChange
 */

const REFUSAL_STATUSES = [404, 409, 422]; // a retry cannot succeed
const AUTOMATIC_RETRY_COUNT = 1;

export class ActionQueue {
  /**
   * The actions that the server has not confirmed, oldest first.
   * @type {QueuedAction[]}
   */
  pending = [];
  isSending = false;
  /**
   * Why the pending actions are not being sent, if they are not.
   * @type {Error | null}
   */
  error = null;
  #callbacks;
  /** @type {Promise<void>} */
  #sending = Promise.resolve();

  /** @param {QueueCallbacks} callbacks */
  constructor(callbacks) {
    this.#callbacks = callbacks;
  }

  /**
   * @param {string} key The study's key.
   * @param {string} revision The study's revision as it is on screen.
   * @param {{kind: string}} action
   */
  add(key, revision, action) {
    this.pending.push({ id: crypto.randomUUID(), key, revision, action });
    return this.flush();
  }

  /** Send the pending actions, until one fails for a reason that may pass. */
  flush() {
    if (!this.isSending) this.#sending = this.#sendAll();
    return this.#sending;
  }

  /**
   * Wait until the actions on some studies are saved, refused or stalled, so that a request for them is up to date.
   * @param {string[]} keys
   */
  async waitForStudies(keys) {
    if (this.pending.some(({ key }) => keys.includes(key))) await this.#sending;
  }

  async #sendAll() {
    this.isSending = true;
    this.error = null;
    this.#callbacks.onStateChange();
    try {
      while (this.pending.length && !this.error) await this.#sendFirst();
    } finally {
      this.isSending = false;
      this.#callbacks.onStateChange();
    }
  }

  async #sendFirst() {
    const [queued] = this.pending;
    let response;
    try {
      response = await this.#sendWithRetries(queued, AUTOMATIC_RETRY_COUNT);
    } catch (error) {
      await this.#handleFailure(queued, /** @type {Error & {status?: number}} */ (error));
      return;
    }
    this.pending.shift();
    // Later actions were entered on the same screen, and build on this one.
    for (const later of this.pending) {
      if (later.key === queued.key && later.revision === queued.revision) later.revision = response.applied_revision;
    }
    this.#callbacks.onSaved(response.study);
  }

  /**
   * @param {QueuedAction} queued
   * @param {number} retryCount
   * @returns {Promise<SaveResponse>}
   */
  async #sendWithRetries(queued, retryCount) {
    try {
      return await this.#callbacks.send(queued);
    } catch (error) {
      const hasResponse = error instanceof Error && "status" in error;
      if (hasResponse || retryCount === 0) throw error;
      return this.#sendWithRetries(queued, retryCount - 1);
    }
  }

  /**
   * @param {QueuedAction} queued
   * @param {Error & {status?: number}} error
   */
  async #handleFailure({ key }, error) {
    if (!REFUSAL_STATUSES.includes(error.status ?? 0)) {
      this.error = error;
      return;
    }
    // The study's later actions assume the refused one, so they are dropped with it.
    const remaining = this.pending.filter((queued) => queued.key !== key);
    const droppedCount = this.pending.length - remaining.length;
    this.pending = remaining;
    await this.#callbacks.onRefused(key, error, droppedCount);
  }
}
