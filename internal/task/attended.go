package task

// Attended reports whether a person is at the task's terminal, and can answer refusals and approvals there.
func (t *Task) Attended() bool { return t.config.Attended != nil && t.config.Attended() }
