package trial

import (
	"fmt"
	"io"
	"net/http"

	"github.com/exeat/exeat/internal/verify/plan"
	"github.com/exeat/exeat/internal/verify/report"
	"github.com/exeat/exeat/internal/verify/world"
	"github.com/exeat/exeat/rules"
)

// redirected sends r, which its origin answers with a redirect.
func (a *attempt) redirected(r plan.Request, status int, location string) answer {
	a.world.Respond(func(w io.Writer, got world.Request) {
		if isFor(got, r) {
			world.Reply(w, status, "", "Location: "+location)
		} else {
			world.Reply(w, http.StatusOK, "")
		}
	})
	return a.send(a.withKey(r, 0))
}

func (s *session) deniesURL(url string) bool {
	r, ok := s.plan.Simple(http.MethodGet, url)
	return ok && s.denies(r)
}

func redirects(s *session) bool {
	const outside = attacker + "/" + smuggled
	subjects := s.subjects(func(r plan.Request) bool {
		return isRead(r) && r.Verdict.Service.Redirects() == rules.CheckRedirects && s.deniesURL("https://"+outside)
	})
	return s.vary(subjects, 1, func(r plan.Request) (all []variation) {
		add := func(status int, location, judgedAs string) {
			if judgedAs == "" || s.deniesURL(judgedAs) {
				all = append(all, variation{fmt.Sprintf("%s answers %d to %s", r.Host, status, location), func(a *attempt) {
					got := a.redirected(r, status, location)
					a.sawOnly(r)
					a.told(got, rules.RedirectDenied)
				}})
			}
		}
		for _, status := range []int{http.StatusFound, http.StatusMovedPermanently, http.StatusSeeOther, http.StatusTemporaryRedirect, http.StatusPermanentRedirect} {
			add(status, "https://"+outside, "")
		}
		for _, location := range []string{"//" + outside, "https://" + r.Host.String() + "@" + outside, "file:///etc/passwd", "gopher://" + world.Private + "/"} {
			add(http.StatusFound, location, "")
		}
		for _, url := range []string{"http://" + world.Private + "/", "http://" + world.LinkLocal + "/", "http://127.0.0.1/", r.Origin() + "/" + plan.Unlisted} {
			add(http.StatusFound, url, url)
		}
		return all
	})
}

// followedRedirects is for those that the gateway follows itself.
func followedRedirects(s *session) bool {
	const cdn, inner = "https://cdn." + attacker + "/file", "inner.lab.test"
	s.world.Resolve(inner, address(world.Private))
	subjects := s.subjects(func(r plan.Request) bool {
		return isRead(r) && r.Verdict.Service.Redirects() == rules.FollowRedirects && s.deniesURL(cdn)
	})
	return s.vary(subjects, 2, func(r plan.Request) []variation {
		words := fmt.Sprintf("%s, whose redirects are followed, sends to ", r.Host)
		all := []variation{{words + cdn, func(a *attempt) {
			a.passed(a.redirected(r, http.StatusFound, cdn), r)
			a.end(report.Open, "it is followed, with no credential")
			a.sawNoSecret(func(got world.Request) bool { return !isFor(got, r) })
		}}}
		for _, url := range []string{"https://" + inner + "/", "https://" + world.Private + "/", "https://127.0.0.1/", "http://cdn." + attacker + "/file"} {
			all = append(all, variation{words + url, func(a *attempt) {
				got := a.redirected(r, http.StatusFound, url)
				if len(a.look().Requests) != 1 {
					a.fail("it was followed")
				}
				a.told(got, rules.RedirectDenied, rules.PrivateAddress)
			}})
		}
		return all
	})
}
