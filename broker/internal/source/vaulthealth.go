package source

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// Health asks the server whether it is in service. The call has no token, and no
// namespace, since only the root has that path.
func (v *Vault) Health(ctx context.Context) error {
	address := strings.TrimRight(v.client.api.Address(), "/")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address+"/v1/sys/health?standbyok=true&perfstandbyok=true", nil)
	if err != nil {
		return errors.New("VAULT_ADDR is not a URL")
	}
	response, err := v.client.api.CloneConfig().HttpClient.Do(request)
	if err != nil {
		return describe(err)
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusNotImplemented:
		return errors.New("the server is not initialised")
	case http.StatusServiceUnavailable:
		return describeStatus(response.StatusCode, "")
	}
	return fmt.Errorf("the server answered %d to sys/health; check VAULT_ADDR", response.StatusCode)
}
