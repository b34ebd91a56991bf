package rules

// SampleParams returns the given parameters, and a sample for each that they leave out,
// as [File.Test] takes them.
func (f *File) SampleParams(given map[string]string) map[string]string { return f.sampleParams(given) }
