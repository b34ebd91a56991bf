package gitconfig

// SignaturesOn returns the entries in effect that have git sign commits or tags unasked.
func SignaturesOn(settings []Setting) (entries []Entry) {
	for _, key := range []string{"commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated"} {
		var last Entry
		for _, setting := range settings {
			if setting.Key == key {
				last = setting.Entry
			}
		}
		if last.IsSigning() {
			entries = append(entries, last)
		}
	}
	return entries
}
