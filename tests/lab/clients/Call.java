import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.List;

/** Call URL HTTP_1_1|HTTP_2: sends a GET and a POST with the key in API_KEY; prints each status. */
public class Call {
    public static void main(String[] arguments) throws Exception {
        var version = HttpClient.Version.valueOf(arguments[1]);
        var client = HttpClient.newBuilder().version(version).build();
        var builder = HttpRequest.newBuilder(URI.create(arguments[0]))
                          .header("Authorization", "Bearer " + System.getenv("API_KEY"));
        var get = builder.build();
        var post = builder.POST(HttpRequest.BodyPublishers.ofString("data")).build();
        for (var request : List.of(get, post)) {
            var response = client.send(request, HttpResponse.BodyHandlers.discarding());
            if (response.version() != version)
                throw new IllegalStateException("the answer came over " + response.version());
            System.out.println(response.statusCode());
        }
        System.exit(0);
    }
}
